"""Sphinx's settings. `build.py` gathers the sources."""

project = "recontl"
copyright = "2027, the recontl developers. The method is by W. Cui and W. Yu"
extensions = ["myst_nb", "sphinx-mathjax-offline", "sphinx.ext.autodoc", "sphinx.ext.napoleon"]
exclude_patterns = ["figures/**"]

myst_enable_extensions = ["dollarmath"]
myst_heading_anchors = 3
nb_execution_mode = "off"
nb_render_markdown_format = "myst"
nb_code_prompt_show = "Show the code"
nb_code_prompt_hide = "Hide the code"

default_role = "code"
autodoc_member_order = "bysource"
autodoc_typehints = "none"
autodoc_preserve_defaults = True
autodoc_default_options = {"exclude-members": "model_config"}

html_theme = "furo"
html_title = "Transfer Learning with Reconstruction Loss"
html_static_path = ["static"]
html_css_files = ["paper.css"]
html_copy_source = False
