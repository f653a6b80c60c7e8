project = "cooplab"
extensions = ["myst_parser", "sphinx.ext.autodoc", "sphinx.ext.napoleon"]
exclude_patterns = ["_build"]
html_theme = "furo"
html_title = project
html_show_copyright = False
default_role = "literal"
myst_heading_anchors = 3
autodoc_member_order = "bysource"
autodoc_typehints = "none"
napoleon_use_param = napoleon_use_rtype = False  # a shape in the place of a type is no cross-reference
napoleon_custom_sections = [("Attributes", "params_style")]
