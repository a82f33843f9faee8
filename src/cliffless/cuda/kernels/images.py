"""Where a window meets an image, for the kernels that move one."""

from __future__ import annotations

from dataclasses import dataclass

from cliffless.cuda.kernels.writer import Kernel
from cliffless.graph import primitives as p
from cliffless.graph.sizes import Shape
from cliffless.plan.views import View


@dataclass(frozen=True)
class Sweep:
    """A window's passage over an image of two spatial axes. An image of one counts as a single row."""

    image: View
    window: p.Window
    positions: Shape

    @staticmethod
    def of(image: View, window: p.Window, output: View) -> Sweep:
        if len(image.shape) == 4:
            return Sweep(image, window, output.shape[1:3])
        steps = ((1, *each) for each in (window.size, window.strides, window.dilations))
        size, strides, dilations = steps
        flat = p.Window(size, strides, dilations, (0, *window.before), (0, *window.after))
        return Sweep(image.with_unit_axis(1), flat, (1, output.shape[1]))

    @property
    def taps(self) -> int:
        return self.window.size[0] * self.window.size[1]

    def locate(self, kernel: Kernel, pixel: str) -> None:
        """Leaves in `corner` the offset of each output pixel's first tap, which may lie in the padding."""
        image, window = self.image, self.window
        kernel.pointer("image", image)
        kernel.size("height", image.shape[1])
        kernel.size("width", image.shape[2])
        for name, stride in zip(("image_stride", "line_stride", "pixel_stride"), image.strides):
            kernel.aligned_size(name, stride)
        lines = kernel.size("output_height", self.positions[0])
        pixels = kernel.size("output_width", self.positions[1])
        kernel.write(f"""
            top = {pixel} // {pixels} % {lines} * {window.strides[0]} - {kernel.size("above", window.before[0])}
            leftmost = {pixel} % {pixels} * {window.strides[1]} - {kernel.size("beside", window.before[1])}
            corner = {pixel} // {pixels} // {lines} * image_stride + top * line_stride + leftmost * pixel_stride
        """)

    def reach(self, kernel: Kernel, tap: str) -> None:
        """Leaves in `tap_pixel` where a tap lies, and in `in_image` whether there is a pixel there."""
        window = self.window
        kernel.write(f"""
            lower = {tap} // {window.size[1]} * {window.dilations[0]}
            further = {tap} % {window.size[1]} * {window.dilations[1]}
            tap_pixel = image + (corner + lower * line_stride + further * pixel_stride)
            y = top + lower
            x = leftmost + further
            in_image = (y >= 0) & (y < height) & (x >= 0) & (x < width)
        """)

    def channel_offset(self, kernel: Kernel, channel: str) -> str:
        return kernel.times(f"({channel})", "channel_stride", self.image.strides[3])
