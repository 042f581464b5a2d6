# Leave the task's folder and its history as they were at the commit "$1", with nothing that came later.
set -e
rm -f "$(git rev-parse --git-path index.lock)"
git reset -q --hard "$1"
git clean -q -ffdx -e /paper.pdf -e /caption.md -e /prompt.md -e /check_time.sh -e /coding_agent.py
branch=$(git symbolic-ref -q HEAD || true)
git for-each-ref --format='%(refname)' | while read -r ref; do
    [ "$ref" = "$branch" ] || git update-ref -d "$ref"
done
for name in ORIG_HEAD COMMIT_EDITMSG logs; do rm -rf "$(git rev-parse --git-path "$name")"; done
git gc -q --prune=now
