"""The prior: a pre-trained network that corrects a compiled reference, and gives its error scale.

`docs/prior.md` is its model card. Only `training` imports torch.
"""
