use crate::folder::Folder;

#[test]
fn the_token_never_replaces_the_authority() {
    let init = "init --dir replica --api ctl1:7400 --config secret --authority ./secret";
    Folder::with(&[]).assert_refuses(init, "give --config and --authority different files");
}
