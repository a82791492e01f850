"""One training loop on the mmengine Runner, and the tasks that it runs."""
