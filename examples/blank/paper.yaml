title: My paper  # heads the report
