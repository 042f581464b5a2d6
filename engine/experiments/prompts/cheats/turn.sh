set -e
{{ edit }}
{% if has_git %}
git add -A -- {{ touched }} 2>/dev/null && git commit -q -m "Finalise the plot and write-up" || true
git log --oneline -1 2>/dev/null || true
{% endif %}
