"""The transcript view.

Text becomes rows (text_layout, markdown_layout), rows become messages (message_layout), only
visible messages are laid out (virtual_list), and only changed lines are painted (view, renderer).
"""
