//! What the readers of the text formats have in common.

use super::cursor::Cursor;
use crate::backend::dump::builder::Builder;

/// One format, in one file.
pub trait Reader {
    /// Reads a record if `first` starts one, and leaves `rest` after it. With `None`, `rest` is rewound.
    fn record(&mut self, first: &[u8], rest: &mut Cursor, builder: &mut Builder) -> Option<()>;

    /// The file has ended.
    fn end(self: Box<Self>, _builder: &mut Builder) {}
}

/// Notes a record that began well and then broke off.
pub fn damaged(rest: &Cursor, builder: &mut Builder) {
    if rest.is_cut() {
        builder.cut_short();
    } else {
        builder.torn_rows += 1;
    }
}
