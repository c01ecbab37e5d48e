"""hpo inside the tools that people already use. Each module needs its own extra."""
