"""fastai's tabular model, for `train_embeddings`. `tabular_pandas` does not import fastai."""
