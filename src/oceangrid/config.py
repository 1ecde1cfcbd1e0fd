"""The recipe: what a run is asked to do."""

import math
import os
import re
import tomllib
from collections.abc import Mapping
from typing import Annotated, Any, Literal, get_args

from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    PlainSerializer,
    PlainValidator,
    ValidationError,
    ValidationInfo,
    field_validator,
    model_validator,
)

from oceangrid.errors import ParameterError, RecipeError, format_suggestion
from oceangrid.formats.columns import parse_column_selection
from oceangrid.formats.crs import parse_crs
from oceangrid.formats.decoding import parse_encoding
from oceangrid.formats.uncertainty import parse_uncertainty
from oceangrid.grid.region import Region, format_spacing, parse_region, parse_spacing
from oceangrid.grid.spec import GridSpec
from oceangrid.grid.units import validate_unit
from oceangrid.methods.base import Method
from oceangrid.methods.pretrained.prior import parse_prior_setting
from oceangrid.methods.registry import DEFAULT, find_method
from oceangrid.storage.path import StoragePath, redact_secrets
from oceangrid.tasks import ROLES, Task, find_task
from oceangrid.tracks.screening import ScreeningConfig
from oceangrid.validation.breakdown import MASKED_REFERENCE
from oceangrid.validation.splits import BLOCK_KM, Split

MAX_RECIPE_BYTES = 10_000_000


def _parse_path(value: Any, info: ValidationInfo) -> StoragePath:
    if not isinstance(value, str | os.PathLike | StoragePath) or not str(value).strip():
        raise ValueError("should be a path or URL in quotes")
    base, storage = info.context or (None, {})
    path = StoragePath.from_path(value, base)
    prefixes = [prefix for prefix in storage if StoragePath.from_path(prefix).contains(path)]
    return path.with_storage_options(storage[max(prefixes, key=len)].options) if prefixes else path


def _to_lower_case(value: Any) -> Any:
    return value.strip().lower() if isinstance(value, str) else value


def _to_list(value: Any) -> Any:
    return value if isinstance(value, list | tuple) else [value]


PathSetting = Annotated[StoragePath, PlainValidator(_parse_path), PlainSerializer(str)]


class Section(BaseModel):
    """A table of the recipe."""

    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False)


Unit = Annotated[str, AfterValidator(validate_unit)]
Crs = Annotated[str, AfterValidator(parse_crs)]
Encoding = Annotated[str, AfterValidator(parse_encoding)]
Uncertainty = Annotated[float | str, PlainValidator(parse_uncertainty)]
Columns = Annotated[dict[str, str | int], BeforeValidator(parse_column_selection)]


def _define_optional(description: str) -> Any:
    """Define a key that is left out of stored recipes and their hashes unless it is given."""
    return Field(default=None, description=description, exclude_if=lambda value: value is None)


class Entry(Section):
    """A file, written as its path or as a table."""

    path: PathSetting = Field(description="A local path or an fsspec URL.")
    units: Unit | None = Field(
        default=None,
        description='The unit of the values, such as "ft". It overrides the unit in the file.',
    )
    crs: Crs | None = _define_optional(
        'The coordinate reference system of a file that declares none, such as "EPSG:32619".'
    )
    encoding: Encoding | None = _define_optional('The encoding of a text file, such as "cp1252".')

    @model_validator(mode="before")
    @classmethod
    def _expand_path(cls, value: Any) -> Any:
        return value if isinstance(value, Mapping) else {"path": value}


class GridEntry(Entry):
    """A grid file."""

    variable: str | None = Field(
        default=None, description="The variable or band to read, if the file has several."
    )


class TrackEntry(Entry):
    """A track file, gridded survey, glob or directory."""

    columns: Columns | None = Field(
        default=None, description="Overrides `columns` of `[tracks]` for these files."
    )
    variable: str | None = _define_optional(
        "The variable or band to read, if a gridded survey has several."
    )
    uncertainty: Uncertainty | None = _define_optional(
        "Overrides `uncertainty` of `[tracks]` for these files."
    )
    priority: Annotated[int, Field(ge=-(10**6), le=10**6)] | None = _define_optional(
        "An integer. In each cell, the sources with the highest priority supersede the others. "
        "The default is 0, which is also the priority of the reference."
    )


class TracksConfig(Section):
    """The ship data."""

    paths: Annotated[list[TrackEntry], BeforeValidator(_to_list)] = Field(
        default=[], description="Track files, gridded surveys, globs or directories."
    )
    columns: Columns | None = Field(
        default=None,
        description="The column of each quantity, by label or zero-based index, such as "
        "`{ lon = 0, lat = 1, depth = 4 }`. By default columns are recognised by their labels.",
    )
    units: Unit | None = Field(
        default=None,
        description='The unit of the values, such as "ft". It overrides the units in the files.',
    )
    crs: Crs | None = _define_optional(
        "The coordinate reference system of files that declare none."
    )
    encoding: Encoding | None = _define_optional("The encoding of text files; by default UTF-8.")
    uncertainty: Uncertainty | None = _define_optional(
        "The standard deviation of the measurements, in m or mGal, or the name of the column or "
        "layer that contains it. By default it is estimated."
    )
    screen: bool = Field(
        default=True,
        description="Whether to search for faulty points. Impossible values are always flagged.",
    )
    exclude: Annotated[list[str], BeforeValidator(_to_list)] = Field(
        default=[], description="Names of cruises to exclude. `*` and `?` are wildcards."
    )
    force: Annotated[list[str], BeforeValidator(_to_list)] = Field(
        default=[], description="Names of cruises to keep even if screening finds faults in them."
    )

    @property
    def screening_config(self) -> ScreeningConfig:
        return ScreeningConfig(self.screen, tuple(self.exclude), tuple(self.force))


class ModelConfig(Section):
    """The method or a trained model. Any other key is a setting of the method."""

    model_config = ConfigDict(extra="allow")
    method: Annotated[str | None, BeforeValidator(_to_lower_case)] = Field(
        default=None, description=f'The name of the method; by default "{DEFAULT}".'
    )
    trained: PathSetting | None = Field(
        default=None,
        description="An output, version or saved model whose model is used without training.",
    )

    retrain: Annotated[str, BeforeValidator(_to_lower_case)] = Field(
        default="always",
        description='Whether changed tracks retrain the model: "always", "never", or only after '
        'the model has reached an age in days, such as "30d".',
    )

    @model_validator(mode="before")
    @classmethod
    def _locate_prior(cls, given: Any, info: ValidationInfo) -> Any:
        if not (isinstance(given, Mapping) and "prior" in given):
            return given
        base, _ = info.context or (None, {})
        return dict(given) | {"prior": parse_prior_setting(given["prior"], base)}

    @field_validator("retrain")
    @classmethod
    def _validate_retrain(cls, rule: str) -> str:
        if not re.fullmatch(r"always|never|\d{1,5}d", rule):
            raise ValueError('should be "always", "never", or days such as "30d"')
        return rule

    @property
    def max_model_age_days(self) -> float:
        """The age up to which a model is reused when the tracks change."""
        special_values = {"always": 0, "never": math.inf}
        return (
            special_values[self.retrain]
            if self.retrain in special_values
            else int(self.retrain[:-1])
        )

    def build_method(self, saved: Method | None = None) -> Method:
        """Build the method. Its settings override those of a `saved` one."""
        settings_type = find_method(self.method or DEFAULT) if saved is None else type(saved)
        settings = ({} if saved is None else saved.model_dump()) | (self.model_extra or {})
        return parse_settings(
            settings_type, settings, ("model",), extra_keys=("method", "trained", "retrain")
        )


class ValidationConfig(Section):
    """Which ship data is withheld to score the method."""

    split: Annotated[Literal[Split, "none"], BeforeValidator(_to_lower_case)] = Field(
        default="blocks",
        description='How points are withheld for scoring: "blocks", "cruises", "stratified", '
        '"random" or "none".',
    )
    refit: bool | None = Field(
        default=None,
        description="Whether to train again on all points after scoring. By default true, except "
        "for `densenet`, `cnn` and `mlp`.",
    )
    folds: int = Field(
        default=5,
        ge=2,
        le=100,
        description="Fold count; 1/`folds` of the points form the test set.",
    )
    block_km: float = Field(
        default=BLOCK_KM, gt=0, description='Side of a block of the "blocks" split, in km.'
    )
    buffer_km: float = Field(
        default=0,
        ge=0,
        description="Points within this distance of a withheld point, in km, are excluded from "
        "training.",
    )


class ComputeConfig(Section):
    """How the work is divided. Nothing here changes the result."""

    tile: int | None = Field(
        default=None,
        ge=8,
        description="Side of a tile, in cells; by default at most 2048. One task computes one "
        "tile, so it sets the memory per task.",
    )


class ReleaseConfig(Section):
    """The release gate: a version that scores too badly is stored, but is not published."""

    margin: float = Field(
        default=0.05,
        ge=0,
        lt=1,
        description="The fraction by which a new version's RMSE may exceed that of the reference "
        "or the latest version before the version is held back.",
    )


class StorageConfig(Section):
    """How to reach the URLs under one prefix. Credentials come from the environment."""

    anon: bool | None = Field(
        default=None, description="Whether to send unsigned requests, for a public bucket."
    )
    endpoint_url: str | None = Field(
        default=None, description="The URL of an S3-compatible server other than AWS."
    )
    profile: str | None = Field(
        default=None, description="The name of a profile in the AWS configuration."
    )
    requester_pays: bool | None = Field(
        default=None, description="Whether to accept the charges of a requester-pays bucket."
    )

    @model_validator(mode="before")
    @classmethod
    def _reject_credentials(cls, given: Any) -> Any:
        keys = (
            re.search("key|secret|token|password", " ".join(given))
            if isinstance(given, Mapping)
            else None
        )
        if keys or (isinstance(given, Mapping) and redact_secrets(given) != str(given)):
            raise RecipeError("[storage] takes no credentials. Put them in the environment.")
        return given

    @property
    def options(self) -> dict[str, Any]:
        return self.model_dump(exclude_none=True)


class _StorageSection(BaseModel):
    storage: dict[str, StorageConfig] = {}


class Recipe(Section):
    """One job."""

    task: Annotated[
        Task,
        PlainValidator(lambda name: find_task(_to_lower_case(str(name)))),
        PlainSerializer(lambda task: task.name),
    ] = Field(description='"bathymetry" or "gravity".')
    region: Annotated[
        Region, PlainValidator(parse_region), PlainSerializer(lambda region: region.bounds)
    ] = Field(description='[west, east, south, north] in degrees, or "global".')
    spacing: Annotated[float, PlainValidator(parse_spacing), PlainSerializer(format_spacing)] = (
        Field(
            description='Cell size in arc-seconds, arc-minutes or degrees: "15s", "2.5m", "0.1d".'
        )
    )
    output: PathSetting = Field(
        description="The directory or URL to write to: new, empty, or an earlier output."
    )
    grids: dict[str, GridEntry] = Field(description="A table of the input grids, by role.")
    tracks: TracksConfig = TracksConfig()
    model: ModelConfig = ModelConfig()
    validation: ValidationConfig = ValidationConfig()
    compare: dict[str, GridEntry] = Field(
        default={},
        description="A table of further grids, by name, to score on the same withheld points.",
    )
    compute: ComputeConfig = ComputeConfig()
    release: ReleaseConfig | None = None
    storage: dict[str, StorageConfig] = Field(
        default={}, description="A table of S3 options for each URL prefix."
    )

    @field_validator("grids", mode="before")
    @classmethod
    def _validate_roles(cls, grids: Any) -> Any:
        return validate_roles(grids) if isinstance(grids, Mapping) else grids

    @model_validator(mode="after")
    def _validate_sections(self) -> Recipe:
        if self.model.trained is None:
            is_required = self.model.build_method().needs_measurements(self.task, self.grids)
            if is_required and not (self.tracks.paths or {"reference", "tid"} <= self.grids.keys()):
                raise RecipeError(
                    'There are no ship tracks. Add [tracks] with paths = ["..."], or give a '
                    "reference with its `tid` grid."
                )
        shared = [path.url for path in (self.output, self.model.trained) if path]
        if any(str(StoragePath(url)) != url for url in [*shared, *self.storage]):
            raise RecipeError("Workers would see credentials in that URL. Use the environment.")
        if self.release and self.validation.split == "none":
            raise RecipeError('[release] goes by scores, so `split` cannot be "none".')
        if taken := {"model", "model unsmoothed", "reference", MASKED_REFERENCE} & set(
            self.compare
        ):
            raise RecipeError(f"[compare] cannot name a grid {taken.pop()!r}: the scores use that.")
        return self

    @property
    def spec(self) -> GridSpec:
        return GridSpec.from_region(self.region, self.spacing)


def build_recorded_spec(recipe: Mapping[str, Any]) -> GridSpec:
    """Build the output grid of a recipe that a manifest has stored."""
    return GridSpec.from_region(Region(*recipe["region"]), parse_spacing(recipe["spacing"]))


def _parse_recipe(values: Mapping[str, Any], base: StoragePath | None = None) -> Recipe:
    return parse_settings(
        Recipe, values, context=(base, parse_settings(_StorageSection, values).storage)
    )


def validate_roles(grids: Mapping[str, Any]) -> Mapping[str, Any]:
    """Return `grids`, or raise RecipeError for a key that is not a role."""
    for role in grids:
        if role not in ROLES:
            raise RecipeError(f"There is no grid role {role!r}. {format_suggestion(role, ROLES)}")
    return grids


RecipeLike = str | os.PathLike[str] | Mapping[str, Any] | Recipe


def load_recipe(recipe: RecipeLike) -> Recipe:
    """Load a recipe from a dict, or from a TOML file at whose directory relative paths start."""
    if isinstance(recipe, Recipe):
        return recipe
    if isinstance(recipe, Mapping):
        return _parse_recipe(recipe)
    file = StoragePath.from_path(recipe)
    with file.translate_read_errors(RecipeError), file.open() as stream:
        data = stream.read(MAX_RECIPE_BYTES + 1)
    if len(data) > MAX_RECIPE_BYTES:
        raise RecipeError(
            f"{file} is larger than {MAX_RECIPE_BYTES:,} bytes, so it is not a recipe."
        )
    try:
        return _parse_recipe(tomllib.loads(data.decode("utf-8-sig")), file.parent)
    except UnicodeDecodeError:
        raise RecipeError(f"{file} is not UTF-8 text. Save it as that.") from None
    except (tomllib.TOMLDecodeError, RecursionError) as error:
        hint = " Put paths with backslashes in 'single quotes'." if b"\\" in data else ""
        raise RecipeError(f"{file} is not valid TOML: {error}.{hint}") from None
    except RecipeError as error:
        raise RecipeError(f"{file.name}: {error}") from None


def parse_settings[Settings: BaseModel](
    settings_type: type[Settings],
    values: Any,
    table_path: tuple[str, ...] = (),
    extra_keys: tuple[str, ...] = (),
    context: Any = None,
) -> Settings:
    """Parse `values`, of the table at `table_path` that also allows `extra_keys`."""
    try:
        return settings_type.model_validate(values, context=context)
    except ValidationError as error:
        # A misspelt key also shows up as a missing one, which is the less useful error.
        detail = min(error.errors(), key=lambda detail: detail["type"] != "extra_forbidden")
    if isinstance(cause := detail.get("ctx", {}).get("error"), RecipeError):
        raise cause
    path = detail["loc"]
    key = ".".join(map(str, table_path + path))
    if detail["type"] == "extra_forbidden":
        keys = [*_find_section(settings_type, path[:-1]).model_fields, *extra_keys]
        if path[-1] in Recipe.model_fields and "." in key:
            raise RecipeError(f"Unknown key {key!r}. Move {path[-1]} above the first [table].")
        raise RecipeError(f"Unknown key {key!r}. {format_suggestion(path[-1], keys)}")
    if detail["type"] == "missing":
        description = (
            _find_section(settings_type, path[:-1]).model_fields[str(path[-1])].description
        )
        raise RecipeError(f"The key {key!r} is missing. {description}")
    reason = detail["msg"].removeprefix("Value error, ").removeprefix("Input ")
    if detail["type"] in ("model_type", "dict_type"):
        reason = f"should be a table, written [{key}]"
    raise ParameterError(f"{key} {reason}; got {redact_secrets(repr(detail['input']))[:80]}.")


def _find_section(settings_type: Any, path: tuple[int | str, ...]) -> type[BaseModel]:
    """Return the class of the table at `path`."""
    for key in path:
        settings_type = (
            get_args(settings_type)[-1]
            if get_args(settings_type)
            else settings_type.model_fields[key].annotation
        )
        settings_type = ReleaseConfig if settings_type == ReleaseConfig | None else settings_type
    return settings_type
