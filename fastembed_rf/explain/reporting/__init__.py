"""The HTML report: `summary` computes its contents, and `page` renders the templates."""
