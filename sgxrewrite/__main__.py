from sgxrewrite.cli import main

main()
