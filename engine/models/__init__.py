"""Models behind one seam: in process, on vLLM, or hosted."""
