# SPDX-License-Identifier: GPL-2.0

.PHONY: docs

docs: ## build the manual into Documentation/output; a warning is an error
	@$(LAB) sphinx-build --quiet --fresh-env --fail-on-warning --nitpicky Documentation Documentation/output
