# The references for token ids, chat templates and JSON schemas. None of them needs torch.
pip_install tokenizers==0.23.3 transformers==5.27.1 jinja2==3.1.6 jsonschema==4.26.0
