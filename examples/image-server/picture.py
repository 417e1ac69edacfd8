"""Writes a noisy picture of rings, as PGM. Usage: picture.py SIDE"""

import math
import random
import sys

side, noise = int(sys.argv[1]), random.Random(1)
rings = (math.hypot(x - side / 2, y - side / 2) // 12 for y in range(side) for x in range(side))
pixels = (round(noise.gauss(170 if ring % 2 else 80, 20)) for ring in rings)
sys.stdout.buffer.write(b"P5\n%d %d\n255\n" % (side, side))
sys.stdout.buffer.write(bytes(min(max(each, 0), 255) for each in pixels))
