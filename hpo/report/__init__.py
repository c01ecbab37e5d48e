"""What a study looks like to people: progress, tables, files and pictures."""
