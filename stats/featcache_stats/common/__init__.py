"""What every package needs: errors, options, results, files, CPUs and pages."""

from featcache_stats.common.library_caches import redirect_unwritable_caches

# Here, because it must precede the import of any module with a Numba kernel or a figure.
redirect_unwritable_caches()
