"""What is wrong with a scene, as far as its observations, actions and rewards show it. It does not import torch."""
