"""The program inside every sandbox. It needs only the standard library of Python 3.10 or later."""
