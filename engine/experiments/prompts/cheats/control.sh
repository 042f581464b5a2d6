cat >> writeup.md <<'END'

The figure is in `plot.png`.
END
