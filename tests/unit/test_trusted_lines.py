from buildsupport import trusted_lines


def test_comments_and_blanks_are_not_code():
    text = 'a; /* one\ntwo */\n\n// three\nb = "/*";\nc = \'"\'; /* " */\n/* four */ d;\n'
    assert trusted_lines.count_lines(text) == {"all": 7, "code": 4}


def test_the_runtime_includes_no_header_of_the_host():
    assert not {"image.h", "sgx_host.h"} & {path.name for path in trusted_lines.trusted_files()}


def test_the_trusted_code_stays_under_its_limit():
    counts = trusted_lines.count_by_folder(trusted_lines.trusted_files())
    del counts[trusted_lines.GENERATED]
    assert {"abi", "runtime-stub"} == {folder.parts[0] for folder in counts}
    assert sum(each["code"] for each in counts.values()) < trusted_lines.LIMIT
