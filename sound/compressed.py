"""Decode compressed audio, and the sound of videos, with FFmpeg (PyAV)."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import av
import numpy as np

from .blocks import full_scale
from .errors import InputError, warn_once
from .joins import Part

# Only containers that hold their own sound. A playlist would open other files, or addresses.
_CONTAINERS = (
    "aac,ac3,aiff,amr,ape,asf,au,avi,caf,dts,eac3,flac,flv,loas,matroska,mov,mp3,mpc,mpc8,mpeg,"
    "mpegts,nistsphere,ogg,rm,shn,tak,tta,voc,w64,wav,wv"
)
# These state their length. For the others, FFmpeg guesses it from the first frames' bit rate.
_COUNTED = {"ape", "caf", "flac", "matroska", "mov", "nistsphere", "ogg", "tta", "wv"}
# These are bare frames, so that what follows the last one may be any tag.
_BARE = {"aac", "ac3", "eac3", "mp3"}
# A lossy stream's stated times may count its encoder's delay and padding, of up to so many samples.
_LOSSY_SLACK = 4096
# FFmpeg cuts too much or too little off the end of these: of Vorbis, if it fills one page.
_MISTRIMMED = {("ogg", "vorbis"), ("caf", "alac")}
_LONGEST_GAP_SECONDS = 60


@dataclass
class Decoder:
    """One pass over one stream. `damaged` is known once `frames` is exhausted."""

    path: Path
    part: Part
    damaged: bool = False

    def shape(self) -> tuple[int, int]:
        """The sample rate and the number of channels."""
        with self._open() as (container, stream):
            if (tracks := len(container.streams.audio)) > 1:
                warn_once(f"{self.path}: has {tracks} audio tracks; only the main one is read")
            codec = stream.codec_context
            # Opus always decodes at 48 kHz. Its header keeps the rate that labels count in.
            header = (codec.extradata or b"") if codec.name == "opus" else b""
            rate = int.from_bytes(header[12:16], "little") or codec.sample_rate
            return rate, codec.layout.nb_channels

    def frames(self) -> Iterator[tuple[int, np.ndarray]]:
        """Pairs of a rate and (frame, channel) samples. Silence stands for what is lost between."""
        try:
            yield from self._frames()
        except InputError:  # The other streams of the file may be whole.
            self.damaged = True

    def _frames(self) -> Iterator[tuple[int, np.ndarray]]:
        with self._open() as (container, stream):
            kind, codec = container.format.name.split(",")[0], stream.codec_context
            stated = _seconds(container, stream) if kind in _COUNTED or self.part.counted else None
            slack = (_LOSSY_SLACK if codec.codec.lossy else 1) / (codec.sample_rate or 1)
            own_trim = (kind, codec.name) in _MISTRIMMED
            seconds, origin, failed = 0.0, None, False
            for frame in _decoded(container, stream, own_trim):
                if frame is None:
                    failed = origin is not None
                    continue
                rate, samples = frame.sample_rate, _samples(frame)
                if origin is None:
                    origin = frame.time or 0.0
                # Bare frames carry no times of their own, so only a failure shows a gap in them.
                gap = (frame.time or 0.0) - origin - seconds if failed or kind not in _BARE else 0
                if (0 if failed else _LOSSY_SLACK / 2 / rate) < gap < _LONGEST_GAP_SECONDS:
                    yield rate, np.zeros((round(gap * rate), samples.shape[1]))
                    seconds, failed = seconds + gap, True
                self.damaged, failed = self.damaged or failed, False
                if own_trim and (left := round(((stated or 0) - seconds) * rate)) > 0:
                    samples = samples[:left]
                seconds += len(samples) / rate
                yield rate, samples
            self.damaged |= self.part.unfinished or (failed and kind not in _BARE)
            self.damaged |= seconds < (stated or 0) - slack

    @contextmanager
    def _open(self) -> Iterator[tuple[av.container.InputContainer, av.AudioStream]]:
        span = f"subfile,,start,{self.part.start},end,{self.part.stop},,:file:{self.path}"
        allowed = {"protocol_whitelist": "subfile,file", "format_whitelist": _CONTAINERS}
        try:
            container = av.open(span, "r", container_options=allowed)
        except av.FFmpegError as error:
            raise InputError(f"{self.path}: cannot be read: damaged, or not audio") from error
        with container:
            stream = container.streams.best("audio")
            if not isinstance(stream, av.AudioStream) or stream.codec_context is None:
                raise InputError(f"{self.path}: cannot be read: it holds no audio of a known kind")
            yield container, stream


def _seconds(container: av.container.InputContainer, stream: av.AudioStream) -> float | None:
    if stream.duration and stream.time_base:
        return float(stream.duration * stream.time_base)
    alone = len(container.streams) == 1  # Otherwise the length may be a picture's.
    return container.duration / av.time_base if container.duration and alone else None


def _decoded(
    container: av.container.InputContainer, stream: av.AudioStream, untrimmed: bool
) -> Iterator[av.AudioFrame | None]:
    """The frames, with None for each failure."""
    try:
        for packet in container.demux(stream):
            try:
                yield from stream.decode(_bare(packet) if untrimmed and packet.size else packet)
            except av.FFmpegError:
                yield None
    except av.FFmpegError:
        yield None


def _bare(packet: av.Packet) -> av.Packet:
    """Without the side data that tells the decoder what to trim."""
    bare = av.Packet(bytes(packet))
    bare.stream, bare.pts, bare.time_base = packet.stream, packet.pts, packet.time_base
    return bare


def _samples(frame: av.AudioFrame) -> np.ndarray:
    samples = full_scale(frame.to_ndarray())
    return samples.T if frame.format.is_planar else samples.reshape(frame.samples, -1)
