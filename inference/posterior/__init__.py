"""Posteriors over a segment's latents: approximations, samplers, evidence and denoising."""
