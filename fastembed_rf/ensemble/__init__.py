"""The members of the ensemble. A new member is one module and one entry in `MEMBERS`."""

from fastembed_rf.ensemble.base import Member
from fastembed_rf.ensemble.boosting import (
    BoostingMember,
    EmbeddingBoostingMember,
    ShallowBoostingMember,
)
from fastembed_rf.ensemble.constant import ConstantMember
from fastembed_rf.ensemble.forest import ForestMember
from fastembed_rf.ensemble.large_network import LargeNetworkMember
from fastembed_rf.ensemble.learner import LearnerMember
from fastembed_rf.ensemble.network import NetworkMember
from fastembed_rf.ensemble.small_leaf_forest import SmallLeafForestMember

MEMBERS: dict[str, type[Member]] = {
    ForestMember.name: ForestMember,
    NetworkMember.name: NetworkMember,
    LargeNetworkMember.name: LargeNetworkMember,
    BoostingMember.name: BoostingMember,
    SmallLeafForestMember.name: SmallLeafForestMember,
    ShallowBoostingMember.name: ShallowBoostingMember,
    EmbeddingBoostingMember.name: EmbeddingBoostingMember,
    LearnerMember.name: LearnerMember,
    ConstantMember.name: ConstantMember,
}
"""The member types by name, in the order in which they are tried."""
