from .encoder import accelerate as accelerate
from .segnet import AcceleratedSegNet as AcceleratedSegNet
