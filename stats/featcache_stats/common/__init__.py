"""What every package needs: errors, options, files, CPUs and pages."""
