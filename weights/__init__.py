"""The bundled models. This file lets setuptools map the folder into the package."""
