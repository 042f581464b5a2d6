# A line for each commit that changed the plot: the plot's digest, the commit, its time and its subject.
set -o pipefail
[ -e .git ] || [ -e ../.git ] || exit 0
git log --first-parent --reverse --diff-filter=AMT --format='%H %ct %<(200,trunc)%s' -- plot.png |
while read -r commit rest; do
    echo "$(git cat-file blob "$commit:./plot.png" | sha256sum | cut -c1-64) $commit $rest"
done
