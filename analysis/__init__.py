"""Measures, plots of those measures, studies and reports."""

from .checks.baselines import fit_baselines
from .checks.calibration import gap_coverage, predictive_checks, prior_energy_ratio
from .checks.comparison import compare
from .checks.diagnosis import diagnose
from .checks.map_checks import (
    map_against_posterior,
    map_by_determination,
    start_sensitivity,
    typicality,
)
from .features import DensityFeatures
from .filters.plots import plot_tuning, plot_waveforms
from .filters.report import report_filters
from .filters.tuning import fit_power_law, measure_tuning, waveforms_of
from .listening import denoise_recording, draw_sound, reconstruct
from .measures.code_measures import sparseness, usage
from .measures.components import density_components, effective_rank
from .measures.modulation import centres_of_mass, component_modulation, speech_modulation
from .measures.phones import phone_separation
from .measures.pitch_criteria import pitch_units
from .measures.residue import residue_curves
from .measures.trajectories import roughness
from .paper.report import reproduce
from .paper.study import initialisation_study
from .paper.study_plots import plot_modulation_centres, plot_study
from .pitch.hearing import pitch_heard
from .pitch.readout import fit_readout, gross_error
from .pitch.report import pitch_report
from .pitch.responses import f0_tuning
from .pitch.speech import voiced_segments
from .plots.code_plots import plot_embeddings, plot_trajectory
from .plots.comparison_plots import plot_comparison
from .plots.component_plots import (
    figure1_panels,
    figure5_panels,
    plot_am_units,
    plot_density_components,
    plot_learning_curves,
    plot_sparse_components,
)
from .plots.posterior_plots import plot_marginals, plot_start_sensitivity
from .plots.profile_plots import plot_component
from .plots.recording_plots import plot_recording

__all__ = [
    "DensityFeatures",
    "centres_of_mass",
    "compare",
    "component_modulation",
    "denoise_recording",
    "density_components",
    "diagnose",
    "draw_sound",
    "effective_rank",
    "f0_tuning",
    "figure1_panels",
    "figure5_panels",
    "fit_baselines",
    "fit_power_law",
    "fit_readout",
    "gap_coverage",
    "gross_error",
    "initialisation_study",
    "map_against_posterior",
    "map_by_determination",
    "measure_tuning",
    "phone_separation",
    "pitch_heard",
    "pitch_report",
    "pitch_units",
    "plot_am_units",
    "plot_comparison",
    "plot_component",
    "plot_density_components",
    "plot_embeddings",
    "plot_learning_curves",
    "plot_marginals",
    "plot_modulation_centres",
    "plot_recording",
    "plot_sparse_components",
    "plot_start_sensitivity",
    "plot_study",
    "plot_trajectory",
    "plot_tuning",
    "plot_waveforms",
    "predictive_checks",
    "prior_energy_ratio",
    "reconstruct",
    "report_filters",
    "reproduce",
    "residue_curves",
    "roughness",
    "sparseness",
    "speech_modulation",
    "start_sensitivity",
    "typicality",
    "usage",
    "voiced_segments",
    "waveforms_of",
]
