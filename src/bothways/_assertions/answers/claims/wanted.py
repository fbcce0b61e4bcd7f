"""What draws must hold, and what else they may, if a claim is to be tested on them."""

from bothways._assertions.answers import networks
from bothways._assertions.answers.claims.context import ClaimContext
from bothways._core.draws import Shape, Variable
from bothways._problems.claim_forms import shape_of_moments
from bothways._problems.names import model_names
from bothways._problems.network import Network
from bothways._problems.pymc_models import is_model


def wanted_variables(context: ClaimContext) -> dict[str, Variable]:
    """Return the variables to look for in the draws. Those whose posterior is claimed are required."""
    model = context.claim.model
    if isinstance(model, Network):
        mentioned = set(context.named)
        for event, given, _ in context.claimed.probabilities:
            mentioned.update(event.variables, given.variables)
        return networks.wanted_of(model, lambda name: name in mentioned)

    shapes = _claimed_shapes(context)
    if is_model(model):
        aliases = {}
        wanted = {variable.name: Variable(None, required=False) for variable in model.free_RVs}
    else:
        aliases = model_names(shapes)
        wanted = {}
    for name, shape in shapes.items():
        wanted[name] = Variable(shape, alias=aliases.get(name))
    for name in context.claim.predictive:
        if name not in shapes:
            wanted[name] = Variable(None, required=False, predicted=True)
    return wanted


def _claimed_shapes(context: ClaimContext) -> dict[str, Shape | None]:
    """Return the shape of each variable that has a claimed law or moments; None where any shape will do."""
    shapes: dict[str, Shape | None] = {}
    for names, law in context.claimed.laws.items():
        if len(names) > 1:
            shapes |= {name: context.shapes()[name] for name in names}
        elif law.shape or context.claimed.is_scalar(names[0]):
            shapes[names[0]] = law.shape
        else:
            shapes[names[0]] = None  # One law stands for every element, however many there are.
    for name, moments in context.claim.moments.items():
        shapes[name] = shape_of_moments(moments)
    return shapes
