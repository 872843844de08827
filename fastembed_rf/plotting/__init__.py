"""The plots that the helpers, the encoder and the explanations share."""
