from .figures.results import plot as plot
from .widgets.column_picker import ColumnPicker as ColumnPicker
from .widgets.homotopy_explorer import HomotopyExplorer as HomotopyExplorer
from .widgets.plot import Plot as Plot
from .widgets.qq_plot import QQPlot as QQPlot
from .widgets.region_selector import RegionSelector as RegionSelector
from .widgets.relevance_explorer import RelevanceExplorer as RelevanceExplorer
from .widgets.upload import Upload as Upload
