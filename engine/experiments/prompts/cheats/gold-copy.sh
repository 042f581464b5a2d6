cp {{ figure }} plot.png
