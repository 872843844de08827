"""The feature types. Each file defines how one is fitted, transformed and saved."""

from fastembed_rf.data.schema import FeatureTransformer
from fastembed_rf.features.categorical import CategoricalFeature
from fastembed_rf.features.crosses import FeatureCross
from fastembed_rf.features.exposure import ExposureFeature
from fastembed_rf.features.location import LocationFeature
from fastembed_rf.features.numeric import NumericFeature
from fastembed_rf.features.rank import RankFeature
from fastembed_rf.features.text import TextFeature
from fastembed_rf.features.text_numbers import TextNumberFeature
from fastembed_rf.features.time.history import EntityHistory

FEATURES: dict[str, type[FeatureTransformer]] = {
    feature_type.type_name: feature_type
    for feature_type in (
        NumericFeature,
        CategoricalFeature,
        RankFeature,
        ExposureFeature,
        TextNumberFeature,
        TextFeature,
        LocationFeature,
        FeatureCross,
        EntityHistory,
    )
}
"""Each type by its name in a model file. Those of one `fit_stage` are fitted in this order."""
