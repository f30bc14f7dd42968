"""How work meets the machine: compilation, batches, threads and tasks."""
