"""The former name of `mamdp_env.validation`."""

from mamdp_env.validation import *  # noqa: F403
