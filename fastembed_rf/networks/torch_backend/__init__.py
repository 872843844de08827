"""torch building blocks that a CUDA graph can capture, also used by the fastai learner."""
