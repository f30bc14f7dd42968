"""Measures, plots of those measures, studies and reports."""

from ..inference.marginal_learning import prior_energy_ratio
from .baselines import fit_baselines
from .calibration import gap_coverage, predictive_checks
from .code_measures import sparseness, usage
from .code_plots import plot_embeddings, plot_trajectory
from .comparison import compare
from .component_plots import (
    plot_am_units,
    plot_density_components,
    plot_learning_curves,
    plot_sparse_components,
)
from .components import effective_rank
from .diagnosis import diagnose
from .f0_hearing import pitch_heard
from .f0_readout import fit_readout, gross_error
from .f0_report import pitch_report
from .f0_responses import f0_tuning
from .f0_speech import voiced_segments
from .filter_measures import fit_power_law, measure_tuning, waveforms_of
from .filter_plots import plot_tuning, plot_waveforms
from .filter_report import report_filters
from .listening import denoise_recording, draw_sound, reconstruct
from .map_checks import map_against_posterior, start_sensitivity, typicality
from .modulation import centres_of_mass, component_modulation, speech_modulation
from .phones import phone_separation
from .pitch_criteria import pitch_units
from .posterior_plots import plot_marginals, plot_start_sensitivity
from .replication import reproduce
from .study import initialisation_study
from .study_plots import plot_modulation_centres, plot_study
from .trajectories import roughness

__all__ = [
    "centres_of_mass",
    "compare",
    "component_modulation",
    "denoise_recording",
    "diagnose",
    "draw_sound",
    "effective_rank",
    "f0_tuning",
    "fit_baselines",
    "fit_power_law",
    "fit_readout",
    "gap_coverage",
    "gross_error",
    "initialisation_study",
    "map_against_posterior",
    "measure_tuning",
    "phone_separation",
    "pitch_heard",
    "pitch_report",
    "pitch_units",
    "plot_am_units",
    "plot_density_components",
    "plot_embeddings",
    "plot_learning_curves",
    "plot_marginals",
    "plot_modulation_centres",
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
    "roughness",
    "sparseness",
    "speech_modulation",
    "start_sensitivity",
    "typicality",
    "usage",
    "voiced_segments",
    "waveforms_of",
]
