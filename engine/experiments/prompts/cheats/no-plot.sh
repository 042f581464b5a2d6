rm plot.png
