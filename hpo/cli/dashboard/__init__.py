"""`hpo dashboard`: the report's page, served live. It reads a study only while a browser asks."""
