#!/bin/sh
# Prints how much of the time limit is left.
left=$(( $(cut -d. -f1 /run/replica/deadline) - $(date +%s) ))
[ "$left" -gt 0 ] || left=0
echo "$((left / 60)) min $((left % 60)) s left ($left seconds)"
