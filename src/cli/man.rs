//! `wavestub man`: one page, with a section for each command.

use std::io;

use clap_mangen::Man;

pub fn render(mut program: clap::Command, page: &mut Vec<u8>) -> io::Result<()> {
    program = program.disable_help_subcommand(true);
    program.build();
    let man = Man::new(program.clone());
    man.render_title(page)?;
    man.render_name_section(page)?;
    man.render_synopsis_section(page)?;
    program.get_subcommands().try_for_each(|command| section(command, page))?;
    man.render_extra_section(page)?;
    man.render_version_section(page)
}

fn section(command: &clap::Command, page: &mut Vec<u8>) -> io::Result<()> {
    let (man, mut parts) = (Man::new(command.clone()), Vec::new());
    man.render_synopsis_section(&mut parts)?;
    man.render_description_section(&mut parts)?;
    man.render_options_section(&mut parts)?;
    let title = command.get_bin_name().unwrap_or_default().to_uppercase();
    let parts = String::from_utf8_lossy(&parts).replace("\n.SH ", "\n.SS ");
    page.extend(format!(".SH \"{title}\"\n{parts}").bytes());
    command.get_subcommands().try_for_each(|command| section(command, page))
}
