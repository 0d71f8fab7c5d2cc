import os

os.environ.setdefault("GOMP_SPINCOUNT", "20000")  # As the commands do; tests also run child processes.
