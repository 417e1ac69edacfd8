# A repository's life, in the current folder. Prints what must not depend on the file system.
export GIT_{AUTHOR,COMMITTER}_{NAME=A,EMAIL=a@example.org,DATE=2020-01-01T00:00:00Z}
git init -q -b main first
cd first
git config --get-regexp '^core\.(filemode|symlinks|ignorecase)'
mkdir -p notes/old
echo "$MARKER" > notes/old/debts
echo tern > notes/birds
ln -s notes/birds birds
ln -s "$MARKER" dangling
git add .
git commit -qm First
git mv notes papers
ln -sf papers/birds birds
echo gannet >> birds
git commit -qam Second
git clone -q --local . ../loose
stat -c '%h links' .git/objects/$(git rev-parse HEAD: | sed 's|..|&/|')
git gc -q
git clone -q --local . ../packed
stat -c '%h links' .git/objects/pack/*.pack
cd ..
mv packed moved
for clone in first loose moved; do
    git -C $clone fsck --strict
    git -C $clone status --short --branch
done
cd moved
git checkout -q HEAD~
git log --all --raw
stat -c '%A %N' birds dangling notes/old/debts
git grep --untracked -e owes -e tern
git status --short
