"""A multi-antenna network: beamforming → localisation."""

from recontl.miso.channels import Sensing, Users, bayes, draw_sensing, simulate
from recontl.miso.localisation import Localisation
from recontl.settings import MisoScenario as Scenario

__all__ = ["Localisation", "Scenario", "Sensing", "Users", "bayes", "draw_sensing", "simulate"]
