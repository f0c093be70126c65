"""Completing a volume from a few slices that were drawn on it.

Each label is followed on its own, in a square round its drawing that moves and grows with it. `scoring` adds up the
evidence for each pixel: a ridge regression from the drawn slices, the mask of the slice before at the most alike
tokens, the grey level's odds against a ring round that mask, the distance from it, and a penalty near look-alikes that
were background there. `walk` drops what does not touch that mask, and averages the walks from both sides between two
drawn slices. Thin slices are skipped and interpolated, so their number hardly changes the time.

Where labels compete for a voxel, a drawn one wins, and else the likelier. The decoder is not used, so every checkpoint
gives the same mask.
"""
