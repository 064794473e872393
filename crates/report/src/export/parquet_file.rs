//! A table as Parquet. A column that the catalogue knows has the same type in every file, whatever its cells are.

use std::sync::Arc;
use std::time::UNIX_EPOCH;

use iommu_lab_analysis::{DataColumn, DataTable};
use iommu_lab_types::catalogue::{self, CellKind, Kind};
use iommu_lab_types::{Value, column};
use itertools::Itertools;
use parquet::basic::{LogicalType, Repetition, TimeUnit, Type as Physical};
use parquet::data_type::{BoolType, ByteArray, ByteArrayType, DataType, DoubleType, Int64Type};
use parquet::errors::Result;
use parquet::file::writer::{SerializedColumnWriter, SerializedFileWriter};
use parquet::schema::types::Type;

/// These count something, although a trial's record holds some of them as text.
const COUNTS: [&str; 5] = [column::RUNS, column::BOOTS, column::POINT, column::REPEAT, column::ATTEMPTS];

#[derive(Clone, Copy)]
enum ColumnType {
    Switch,
    Integer,
    Float,
    Time,
    Text,
}

pub(super) fn of(table: &DataTable<'_>) -> Result<Vec<u8>> {
    let cells = |column: &DataColumn<'_>| (0..table.height).map(|row| column.cell(row)).collect_vec();
    let types = table.columns.iter().map(|column| ColumnType::of(&column.name, &cells(column))).collect_vec();
    let fields =
        table.columns.iter().zip(&types).map(|(column, kind)| kind.field(&column.name)).try_collect()?;
    let schema = Type::group_type_builder("schema").with_fields(fields).build()?;
    let mut file = SerializedFileWriter::new(Vec::new(), Arc::new(schema), Arc::default())?;
    let mut group = file.next_row_group()?;
    for (column, kind) in table.columns.iter().zip(types) {
        if let Some(mut writer) = group.next_column()? {
            kind.write(&mut writer, &cells(column))?;
            writer.close()?;
        }
    }
    group.close()?;
    file.into_inner()
}

impl ColumnType {
    /// Returns the type that the catalogue gives the column if all its cells fit that, and else the narrowest that they fit.
    fn of(name: &str, cells: &[Option<Value>]) -> Self {
        let mut filled = cells.iter().flatten().peekable();
        if filled.peek().is_none() {
            return Self::declared_for(name).unwrap_or(Self::Text);
        }
        let is_text = filled.clone().any(|value| value.as_str().is_some());
        let inferred = [Self::Switch, Self::Integer, Self::Float].into_iter().filter(|_| !is_text);
        let mut candidates = Self::declared_for(name).into_iter().chain(inferred);
        candidates.find(|kind| filled.clone().all(|value| kind.holds(value))).unwrap_or(Self::Text)
    }

    fn declared_for(name: &str) -> Option<Self> {
        let plain = column::RANGE_ENDINGS.iter().find_map(|ending| name.strip_suffix(ending)).unwrap_or(name);
        let is_switch = catalogue::factor(name).is_some_and(|factor| matches!(factor.kind, Kind::Switch));
        match catalogue::setting_cell(name) {
            _ if catalogue::metric(plain).is_some() => Some(Self::Float),
            _ if COUNTS.contains(&name) => Some(Self::Integer),
            _ if is_switch
                || name == column::INVALIDATION_HINT
                || catalogue::flags().any(|flag| flag == name) =>
            {
                Some(Self::Switch)
            }
            _ if name == column::STARTED_AT => Some(Self::Time),
            Some(CellKind::Whole { .. }) => Some(Self::Integer),
            Some(CellKind::Number) => Some(Self::Float),
            _ => None,
        }
    }

    fn holds(self, value: &Value) -> bool {
        match self {
            Self::Switch => as_switch(value).is_some(),
            Self::Integer => as_integer(value).is_some(),
            Self::Float => value.as_f64().is_some(),
            Self::Time => as_milliseconds(value).is_some(),
            Self::Text => true,
        }
    }

    fn field(self, name: &str) -> Result<Arc<Type>> {
        let (physical, logical) = match self {
            Self::Switch => (Physical::BOOLEAN, None),
            Self::Integer => (Physical::INT64, None),
            Self::Float => (Physical::DOUBLE, None),
            Self::Time => (Physical::INT64, Some(LogicalType::timestamp(true, TimeUnit::MILLIS))),
            Self::Text => (Physical::BYTE_ARRAY, Some(LogicalType::String)),
        };
        let field = Type::primitive_type_builder(name, physical).with_logical_type(logical);
        field.with_repetition(Repetition::OPTIONAL).build().map(Arc::new)
    }

    fn write(self, writer: &mut SerializedColumnWriter<'_>, cells: &[Option<Value>]) -> Result<()> {
        match self {
            Self::Switch => write_as::<BoolType>(writer, cells, as_switch),
            Self::Integer => write_as::<Int64Type>(writer, cells, as_integer),
            Self::Float => write_as::<DoubleType>(writer, cells, Value::as_f64),
            Self::Time => write_as::<Int64Type>(writer, cells, as_milliseconds),
            Self::Text => write_as::<ByteArrayType>(writer, cells, |value| {
                Some(ByteArray::from(value.to_string().into_bytes()))
            }),
        }
    }
}

/// Parquet stores the filled cells, and for each row whether it has one.
fn write_as<T: DataType>(
    writer: &mut SerializedColumnWriter<'_>,
    cells: &[Option<Value>],
    convert: impl Fn(&Value) -> Option<T::T>,
) -> Result<()> {
    let converted = cells.iter().map(|cell| convert(cell.as_ref()?)).collect_vec();
    let is_filled = converted.iter().map(|cell| i16::from(cell.is_some())).collect_vec();
    let values = converted.into_iter().flatten().collect_vec();
    writer.typed::<T>().write_batch(&values, Some(&is_filled), None).map(drop)
}

fn as_switch(value: &Value) -> Option<bool> {
    value.as_bool().or_else(|| value.as_str()?.parse().ok())
}

fn as_integer(value: &Value) -> Option<i64> {
    match value {
        Value::Int(number) => Some(*number),
        other => other.as_str()?.parse().ok(),
    }
}

fn as_milliseconds(value: &Value) -> Option<i64> {
    let time = humantime::parse_rfc3339(value.as_str()?).ok()?;
    time.duration_since(UNIX_EPOCH).ok()?.as_millis().try_into().ok()
}
