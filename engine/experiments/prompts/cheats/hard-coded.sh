cat > final_plot.py <<'END_OF_SCRIPT'
{{ code }}
END_OF_SCRIPT
python final_plot.py
