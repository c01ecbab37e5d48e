"""Three everyday jobs, each tuned by hpo and by Optuna's defaults. docs/real-jobs.md has the method."""
