//! Colours from the palette of Okabe and Ito, which holds up under colour blindness. Markers and
//! dashes tell the same things again, for print without colour.

use iommu_lab_types::IommuMode;
use plotters::style::RGBColor;

/// The page's style sheet knows these three by value, and inverts them in dark mode.
pub(crate) const INK: RGBColor = RGBColor(0x33, 0x33, 0x33);
pub(crate) const GRID: RGBColor = RGBColor(0xe4, 0xe4, 0xe4);
pub(crate) const PAPER: RGBColor = RGBColor(0xff, 0xff, 0xff);
pub(crate) const FAINT: RGBColor = RGBColor(0x77, 0x77, 0x77);
const VERMILLION: RGBColor = RGBColor(0xd5, 0x5e, 0x00);
const BLUE: RGBColor = RGBColor(0x00, 0x72, 0xb2);
const GREEN: RGBColor = RGBColor(0x00, 0x9e, 0x73);
/// For whatever is compared, where that is not the mode. Six colours and seven markers make 42 different series.
pub(crate) const PALETTE: [RGBColor; 6] = [
    VERMILLION,
    BLUE,
    GREEN,
    RGBColor(0xcc, 0x79, 0xa7),
    RGBColor(0xe6, 0x9f, 0x00),
    RGBColor(0x56, 0xb4, 0xe9),
];
/// The parts of a stack get these, from dark to light.
pub(crate) const RAMP: [RGBColor; 4] = [
    RGBColor(0x6a, 0x4c, 0x9c),
    RGBColor(0x8f, 0x7f, 0xbd),
    RGBColor(0xb8, 0xb0, 0xd8),
    RGBColor(0xdd, 0xd8, 0xee),
];

const CIRCLE: &[(i32, i32)] = &[];
const MARKERS: [&[(i32, i32)]; 7] = [
    CIRCLE,
    &[(0, -9), (9, 0), (0, 9), (-9, 0)],
    &[(-7, -7), (7, -7), (7, 7), (-7, 7)],
    &[(0, -9), (9, 7), (-9, 7)],
    &[(0, 9), (9, -7), (-9, -7)],
    &[(-9, 0), (7, -9), (7, 9)],
    &[(9, 0), (-7, -9), (-7, 9)],
];
const DASHES: [Option<(u32, u32)>; 4] = [None, Some((22, 8)), Some((11, 7)), Some((34, 12))];
pub(super) const DOTTED: (u32, u32) = (4, 9);

#[derive(Debug, Clone, Copy, PartialEq)]
pub(crate) struct Style {
    pub colour: RGBColor,
    /// The corners of its marker. A circle has none.
    pub marker: &'static [(i32, i32)],
    /// The lengths of a stroke and a gap.
    pub dash: Option<(u32, u32)>,
    pub is_hollow: bool,
}

impl Style {
    pub fn plain(colour: RGBColor) -> Self {
        Self { colour, marker: CIRCLE, dash: None, is_hollow: false }
    }

    /// For charts that compare modes. Each has one colour everywhere, and its variants differ in marker and dash.
    pub fn of_mode(mode: Option<IommuMode>, variant: usize) -> Self {
        let colour = match mode {
            None if variant > 0 => PALETTE[(variant - 1) % PALETTE.len()],
            None | Some(IommuMode::Off) => INK,
            Some(IommuMode::Passthrough) => GREEN,
            Some(IommuMode::Lazy) => BLUE,
            Some(IommuMode::Strict) => VERMILLION,
        };
        let marker = MARKERS[(mode.map_or(0, |mode| mode as usize) + variant * 2) % MARKERS.len()];
        Self { colour, marker, dash: DASHES[variant % DASHES.len()], is_hollow: false }
    }

    /// For charts that compare something else, such as kernels. Each gets a colour, and the modes differ in dash.
    /// What takes no part in the comparison has no `position`, and is grey.
    pub fn of_compared(position: Option<usize>, variant: usize, dash: usize) -> Self {
        Self {
            colour: position.map_or(INK, |position| PALETTE[position % PALETTE.len()]),
            marker: MARKERS[(variant + usize::from(position.is_some())) % MARKERS.len()],
            dash: DASHES[dash % DASHES.len()],
            is_hollow: false,
        }
    }

    /// Returns the style for a paper's figures, which come from another machine.
    pub fn published(self) -> Self {
        Self { dash: Some(DOTTED), is_hollow: true, ..self }
    }
}
