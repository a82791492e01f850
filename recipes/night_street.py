"""A procedural street at night, in linear light with 1 for white. Its lamps are far above white.

The street is made of axis-aligned boxes, in metres: x is right, y is up and z is ahead. They are ray-cast with a depth
buffer and lit by point lights. The wet road shows the same scene from a viewpoint below the ground.
"""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from itertools import product

import cv2
import numpy as np
from PIL import Image, ImageDraw, ImageFont

Array = np.ndarray
Triple = tuple[float, float, float]
Material = Callable[[Array, Array], tuple[Array, Array]]
"""From positions across and up a surface to its albedo and the light that it emits, both (count, 3)."""

EYE, FOCAL_PX, HORIZON_PX = (0.5, 1.6, 0.0), 1350.0, 170  # the horizon lies this far below the frame's centre
KERB, WALL = 2.8, 4.6
WARM, AMBIENT = np.float32([1.0, 0.74, 0.45]), np.float32([0.05, 0.065, 0.11])
_RANDOM = np.random.default_rng(0).random((256, 256), dtype=np.float32)


def lookup(u: Array, v: Array) -> Array:
    """A random number for each unit square."""
    return _RANDOM[np.floor(u).astype(int) % 256, np.floor(v).astype(int) % 256]


def noise(u: Array, v: Array, octaves: int = 3) -> Array:
    """Fractal value noise, around 0.5."""
    total = np.zeros_like(u)
    for scale in 2 ** np.arange(octaves, dtype=np.float32):
        x, y = u * scale, v * scale
        a, b = (t * t * (3 - 2 * t) for t in (x % 1, y % 1))
        top, bottom = (lookup(x, y + n) * (1 - a) + lookup(x + 1, y + n) * a for n in (0, 1))
        total += (top * (1 - b) + bottom * b - 0.5) / scale
    return total + 0.5


def tint(values: Array, colour: Triple | Array) -> Array:
    return values.astype(np.float32)[:, None] * np.float32(colour)


def paint(colour: Triple, u: Array, v: Array) -> tuple[Array, Array]:
    return tint(0.75 + 0.5 * noise(2 * u, 0.7 * v), colour), np.zeros((len(u), 3), np.float32)


def masonry(colour: Triple, width: float, height: float, u: Array, v: Array) -> tuple[Array, Array]:
    row = v / height
    column = u / width + 0.5 * np.floor(row)
    joint = (row % 1 < 0.16) | (column % 1 < 0.16 * height / width)
    albedo, dark = paint(colour, u, v)
    return albedo * np.where(joint, 0.4, 0.65 + 0.7 * lookup(column, row))[:, None], dark


def window(light: Array, u: Array, v: Array) -> tuple[Array, Array]:
    """A lit or dark room behind curtains."""
    return tint(np.ones_like(u), (0.03, 0.04, 0.06)), tint(noise(9 * u, 0.4 * v) * noise(u, v, 1) * 3, light)


def shelves(light: Array, u: Array, v: Array) -> tuple[Array, Array]:
    """A shop's window, with rows of goods."""
    row, column = 2.4 * v, 7 * u + 2 * noise(3 * u, np.floor(2.4 * v), 1)
    goods = (row % 1 < 0.35 + 0.5 * lookup(column, row)) & (column % 1 > 0.2)
    colours = np.stack([lookup(column + 9 * n, row + 40) for n in range(3)], 1)
    glow = np.where(goods[:, None], (0.5 * colours + 0.4 * colours[:, :1]) ** 2, 0.5 + 0.5 * (row % 1)[:, None])
    return np.zeros_like(colours), glow * tint(np.where(row % 1 < 0.1, 0.12, 0.5 + noise(u, v, 1)), light)


def sign(text: str, colour: Triple, box: tuple[float, ...], u: Array, v: Array) -> tuple[Array, Array]:
    left, bottom, width, height = box
    picture = Image.new("L", (round(300 * width), round(300 * height)))
    draw = ImageDraw.Draw(picture)
    font = ImageFont.load_default(0.66 * picture.height)
    draw.text((picture.width / 2, picture.height / 2), text, 255, font, "mm", stroke_width=2)
    draw.rounded_rectangle((9, 9, picture.width - 9, picture.height - 9), 20, outline=160, width=5)
    rows = np.clip((1 - (v - bottom) / height) * picture.height, 0, picture.height - 1).astype(int)
    columns = np.clip((u - left) / width * picture.width, 0, picture.width - 1).astype(int)
    return tint(np.ones_like(u), (0.03, 0.03, 0.03)), tint(np.asarray(picture)[rows, columns] / 255 + 0.015, colour)


IRON, STONE = partial(paint, (0.035, 0.04, 0.04)), partial(paint, (0.5, 0.47, 0.42))


@dataclass
class Street:
    boxes: list[tuple[Array, Array, Material]] = field(default_factory=list)
    lights: list[tuple[Triple, Array]] = field(default_factory=list)
    """Points that light the surfaces."""
    bulbs: list[tuple[Triple, float, Array]] = field(default_factory=list)
    """Spheres that are seen: their centre, radius and brightness."""

    def box(self, x: tuple[float, float], y: tuple[float, float], z: tuple[float, float], material: Material) -> None:
        low, high = np.sort(np.float32([x, y, z]), 1).T
        self.boxes.append((low, high, material))

    def house(self, side: int, near: float, far: float, rng: np.random.Generator) -> None:
        def relief(depth: float, y: tuple[float, float], z: tuple[float, float], material: Material) -> None:
            self.box((side * (WALL - depth), side * (WALL + 9 * (depth == 0))), y, z, material)

        def glazing(y: tuple[float, float], z: tuple[float, float], glass: Material, frame: Material) -> None:
            relief(0.01, y, z, glass)
            for at in (z[0], sum(z) / 2, z[1]):
                relief(0.04, y, (at - 0.035, at + 0.035), frame)
            for at in (y[0], y[0] + 0.72 * (y[1] - y[0]), y[1]):
                relief(0.04, (at - 0.03, at + 0.03), z, frame)

        storeys = int(rng.integers(2, 4))
        top = 4.1 + 2.7 * storeys
        walls = [partial(masonry, colour, 0.3, 0.1) for colour in ((0.42, 0.17, 0.11), (0.4, 0.27, 0.17))]
        walls += [partial(paint, colour) for colour in ((0.55, 0.45, 0.3), (0.3, 0.4, 0.42))]
        relief(0, (0, top), (near, far), walls[(0, 2, 1, 0, 3)[round(near + side) % 5]])
        relief(0.35, (top - 0.3, top), (near, far), STONE)
        relief(0.12, (0, top), (near, near + 0.1), IRON)
        wood = partial(paint, ((0.04, 0.16, 0.11), (0.25, 0.04, 0.04), (0.05, 0.1, 0.22))[rng.integers(3)])
        relief(0.14, (2.9, 3.4), (near + 0.2, far - 0.2), wood)
        relief(0.08, (0, 0.7), (near + 0.2, far - 0.2), wood)
        shop = WARM ** rng.uniform(0.3, 1.2) * rng.uniform(0.1, 0.5)
        self.lights.append(((side * (WALL - 0.7), 1.9, (near + far) / 2), 2 * shop))
        for z in np.arange(near + 1.2, far - 0.8, 2.0):
            glazing((0.7, 2.9), (z - 0.85, z + 0.85), partial(shelves, shop), wood)
            for y in 4.3 + 2.7 * np.arange(storeys):
                room = WARM ** rng.uniform(0.6, 1.6) * rng.choice([0.0, 0.0, 0.3, 0.7])
                glazing((y, y + 1.6), (z - 0.5, z + 0.5), partial(window, room), STONE)
                relief(0.16, (y - 0.14, y - 0.03), (z - 0.62, z + 0.62), STONE)

    def lamp_post(self, x: float, z: float) -> None:
        for radius, y in ((0.045, (0, 3.7)), (0.085, (0, 1.0)), (0.12, (0, 0.3)), (0.09, (3.6, 3.74))):
            self.box((x - radius, x + radius), y, (z - radius, z + radius), IRON)
        self.bulbs.append(((x, 3.87, z), 0.15, 30 * WARM**0.6))
        self.lights.append(((x, 3.87, z), 5 * WARM))


def build() -> Street:
    street, rng = Street(), np.random.default_rng(4)
    street.box((-KERB, KERB), (-1, 0), (1, 90), partial(masonry, (0.2, 0.2, 0.21), 0.24, 0.2))
    for side in (-1, 1):
        street.box((side * KERB, side * 14), (0, 0.1), (1, 90), partial(masonry, (0.3, 0.29, 0.28), 0.6, 0.3))
        for near in np.arange(1.5 + side / 2, 50, 6.4):
            street.house(side, near, near + 6.4, rng)
        for z in np.arange(11.5 + 2.5 * side, 52, 11):
            street.lamp_post(side * (KERB + 0.35), z)
    street.box((-14, 14), (0, 11), (62, 70), partial(masonry, (0.5, 0.42, 0.33), 0.9, 0.4))
    for x, y in product(np.arange(-6.5, 7, 2.2), (1.2, 4.5, 7.6)):
        street.box((x, x + 1.1), (y, y + 1.9), (61.9, 62), partial(window, WARM * rng.choice([0.0, 0.4, 0.8])))
    street.lights.append(((0, 3, 57), 12 * WARM))
    for text, colour, x, y, z in (("HOTEL", (3, 0.25, 0.2), 2.6, 4.0, 10.5), ("CAFE", (0.2, 1.6, 2), -4.5, 3.0, 14.5)):
        street.box((x, x + 1.9), (y, y + 0.65), (z, z + 0.1), partial(sign, text, colour, (x, y, 1.9, 0.65)))
        street.lights.append(((x + 0.9, y + 0.3, z - 0.4), 0.6 * np.float32(colour)))
    for z, x in product((16, 24, 32), np.linspace(-WALL, WALL, 15)):
        street.bulbs.append(((x, 5.6 + 0.05 * x * x, z + 0.3 * x), 0.04, 12 * WARM))
    for z, x in product((16, 24, 32), np.arange(-WALL, WALL, 0.08)):  # their wires
        y = 5.65 + 0.05 * x * x
        street.box((x, x + 0.08), (y, y + 0.025), (z + 0.3 * x, z + 0.3 * x + 0.02), IRON)
    return street


def cast(street: Street, size: tuple[int, int], mirror: bool) -> tuple[Array, Array]:
    """The light (H, W, 3) and the point that each pixel sees. With ``mirror``, as the road reflects them."""
    eye, down = np.float32(EYE) * np.float32([1, -1 if mirror else 1, 1]), 1 if mirror else -1
    centre = np.float32([size[1] / 2, size[0] / 2 + HORIZON_PX])
    x, y = np.meshgrid(
        *((np.arange(n, dtype=np.float32) + 0.25 - c) / FOCAL_PX for n, c in zip(size[::-1], centre, strict=True))
    )
    rays = np.dstack([x, down * y, np.ones_like(x)])
    depth, owner, facing = np.full(size, 1e4, np.float32), np.full(size, -1), np.zeros(size, int)

    def region(low: Array, high: Array) -> tuple[slice, slice]:
        corners = np.float32(list(product(*zip(low, high, strict=True)))) - eye
        pixels = corners[:, :2] / corners[:, 2:] * (FOCAL_PX, down * FOCAL_PX) + centre
        (left, top), (right, bottom) = (np.maximum(at, 0).astype(int) for at in (pixels.min(0), pixels.max(0) + 2))
        return slice(top, bottom), slice(left, right)

    for index, (low, high, _) in enumerate(street.boxes):
        if mirror and high[1] < 0.2:
            continue
        where = region(low, high)
        first, second = (low - eye) / rays[where], (high - eye) / rays[where]
        entry = np.minimum(first, second)
        near = entry.max(2)
        hit = (near < np.maximum(first, second).min(2)) & (near < depth[where])
        depth[where][hit], owner[where][hit], facing[where][hit] = near[hit], index, entry[hit].argmax(1)

    points, solid = eye + rays * depth[..., None], owner >= 0
    albedo, light = np.zeros_like(rays), np.zeros_like(rays)
    for index, (low, high, material) in enumerate(street.boxes):
        where = region(low, high)
        mine = owner[where] == index
        (px, py, pz), axis = points[where][mine].T, facing[where][mine]
        albedo[where][mine], light[where][mine] = material(np.where(axis == 0, pz, px), np.where(axis == 1, pz, py))
    seen, normals = points[solid], -np.sign(rays[solid]) * np.eye(3, dtype=np.float32)[facing[solid]]
    falling = np.tile(AMBIENT, (len(seen), 1))
    for position, power in street.lights:
        towards = np.float32(position) - seen
        square = np.einsum("nc,nc->n", towards, towards) + 0.5
        falling += tint(np.einsum("nc,nc->n", towards, normals).clip(0) / (square * np.sqrt(square)), power)
    light[solid] += albedo[solid] * falling
    height = rays[~solid][:, 1].clip(0)
    clouds = 0.6 + 0.8 * noise(2.5 * x[~solid] / (height + 0.2), 4 / (height + 0.2), 4)
    light[~solid] = tint(clouds, (0.012, 0.025, 0.075)) + tint(np.exp(-7 * height), (0.12, 0.1, 0.17))
    for position, radius, brightness in street.bulbs:
        at = np.float32(position)
        where = region(at - radius, at + radius)
        distance = np.linalg.norm(eye + rays[where] * at[2] - at, axis=2)
        light[where][(distance < radius) & (depth[where] > at[2] - radius)] = brightness
    return light, points


def render(size: tuple[int, int]) -> Array:
    """The scene as (H, W, 3). A larger size shows more of it, at the same scale."""
    street = build()
    (light, points), (reflected, _) = cast(street, size, mirror=False), cast(street, size, mirror=True)
    rows, columns = np.nonzero(points[..., 1] < 0.101)
    x, _, z = points[rows, columns].T
    # Each cobble tilts the reflection a little, and a rough wet surface draws it out downwards.
    reflected = cv2.GaussianBlur(reflected, (0, 0), sigmaX=5, sigmaY=45)
    tilted = rows + 160 * (noise(5 * x, 7 * z, 2) - 0.5), columns + 30 * (noise(6 * x + 50, 9 * z, 2) - 0.5)
    source = tuple(at.astype(int).clip(0, n - 1) for at, n in zip(tilted, size, strict=True))
    wet = (2 * noise(0.6 * x, 0.5 * z) - 0.3).clip(0.1, 1) * (street.boxes[0][2](x, z)[0][:, 0] / 0.2)
    light[rows, columns] += 0.4 * wet[:, None] * reflected[source]
    return cv2.GaussianBlur(light, (0, 0), 0.7)
