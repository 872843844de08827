"""Reading tables and targets: dtypes, categories, missing values and formats."""
